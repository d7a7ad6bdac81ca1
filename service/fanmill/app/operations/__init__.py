"""Running the service: the background process, webhooks, monitoring and logs."""
