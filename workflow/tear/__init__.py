"""From a template and a torn image to a displacement, its tears and a report."""
