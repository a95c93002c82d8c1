"""A projection for an engine that was timed elsewhere: its costs, with counted answers or a log's own."""
