"""Made-up experiments whose true means are known, beside what theory says of them."""
