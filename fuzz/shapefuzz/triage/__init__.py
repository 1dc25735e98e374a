"""From a failing case to one fault: confirm it, shrink it, and find its sizes and its cause."""
