"""Private, but many programs import `default_collate` by this path."""
