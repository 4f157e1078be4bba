"""Reading text, JSON, YAML, CSV and workbooks as people save them; paths; and replacing a file in one step."""
