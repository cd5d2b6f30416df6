"""The types that policies use. `checkrein` exports them."""
