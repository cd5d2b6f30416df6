"""What each model costs at each provider."""
