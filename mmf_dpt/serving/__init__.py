"""`mmf-dpt serve`: a model behind HTTP, with a page. It needs the extra `serve`."""
