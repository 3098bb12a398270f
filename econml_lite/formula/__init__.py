"""Text -> roles -> evaluated variables -> Design."""
