"""Date parsing, frequency inference, time ordinals and calendar features."""
