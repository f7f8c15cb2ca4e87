"""How results leave the service: their deliveries, and the sending by C-STORE."""
