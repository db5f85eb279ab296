"""From a measured field and rival curves to a report."""
