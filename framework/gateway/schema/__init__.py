"""A gateway's calls and rooms, described for tools and editors."""
