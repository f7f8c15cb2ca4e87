"""The engine and its ledger, which archive runs and the service share."""
