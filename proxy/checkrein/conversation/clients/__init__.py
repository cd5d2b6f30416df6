"""The table of clients: how each agent ends, names its sessions, and words what no person wrote."""
