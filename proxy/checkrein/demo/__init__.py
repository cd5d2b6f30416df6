"""The cast of `checkrein demo`: a scripted model, and an agent that never gives up."""
