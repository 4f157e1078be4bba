"""The place for checks that read the ledger."""
