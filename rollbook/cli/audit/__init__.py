"""`audit` and `report`."""
