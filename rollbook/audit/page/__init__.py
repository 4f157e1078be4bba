"""The HTML report. Every part bounds its own size, so the page stays under 10 MB whatever the ledger holds."""
