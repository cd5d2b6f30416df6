"""The built-in policies. They use only what `checkrein` exports, as any plugin does."""
