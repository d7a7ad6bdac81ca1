import { NextResponse } from "next/server";

// Safari keeps a cookie for only 7 days if a script has set it, so the server sets it again. The
// cookie exists only once the visitor has consented.
export function proxy(request) {
  const response = NextResponse.next();
  const id = request.cookies.get("fanmill_id")?.value;
  // Only for whole pages: a prefetch that is answered late could bring back a withdrawn id.
  if (id && request.headers.get("sec-fetch-dest") === "document") {
    const secure = request.nextUrl.protocol === "https:";
    response.cookies.set("fanmill_id", id, { maxAge: 31_536_000, sameSite: "lax", secure });
  }
  return response;
}
