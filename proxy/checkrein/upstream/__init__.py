"""Where calls go: providers over HTTP, or through LiteLLM."""
