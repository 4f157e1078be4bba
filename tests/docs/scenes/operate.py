def prepare(folder, request):
    return {"monitoring": {"port": 0, "log_format": "json"}}  # the page's own port may be taken
