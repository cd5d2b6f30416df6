"""What stands around a call to LiteLLM, without importing it.

Every API's request becomes a chat request, which passes the one allow-list in `allowed.py`. LiteLLM's own bridges
from Responses and Messages are not used: they call MCP servers, run searches and load histories on a request's say-so.
"""
