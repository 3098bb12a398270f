"""Structure without an outcome: principal components, clusters and topics."""
