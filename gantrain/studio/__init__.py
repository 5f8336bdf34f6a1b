"""A local web page on a folder of runs. It is only a view of what the commands do."""
