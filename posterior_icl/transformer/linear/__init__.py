"""The transformer for long prompts, whose attention takes time and memory linear in n."""
