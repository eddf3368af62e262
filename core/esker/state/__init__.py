"""What sequences leave behind: KV pages and recurrent state."""
