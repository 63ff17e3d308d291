"""skitter turns websites into clean Markdown and structured records."""
