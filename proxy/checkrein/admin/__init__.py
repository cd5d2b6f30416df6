"""What the admin API and the commands share."""
