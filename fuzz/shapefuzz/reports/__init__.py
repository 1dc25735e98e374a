"""The terminal and the report files. They are made from results and events alone."""
