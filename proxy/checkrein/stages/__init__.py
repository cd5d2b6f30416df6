"""The stages that `checkrein.pipeline` takes a request through."""
