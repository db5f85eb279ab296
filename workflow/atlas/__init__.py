"""From a stack of images to templates, class probabilities and a report."""
