from scripts.reference import config_schema
from scripts.reference.writing import generated_pages

config_schema.FILE.write_text(config_schema.schema_text(), encoding="utf-8")
for path, text in generated_pages().items():
    path.write_text(text, encoding="utf-8")
