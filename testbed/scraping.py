from prometheus_client.parser import text_string_to_metric_families


def scrape(http):
    """Each sample's value, by its name and then its labels' values in the labels' order."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {(one.name, *(v for _, v in sorted(one.labels.items()))): one.value for one in samples}
