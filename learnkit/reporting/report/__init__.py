"""One HTML page about one run or several. It holds all that it needs, so it opens offline."""
