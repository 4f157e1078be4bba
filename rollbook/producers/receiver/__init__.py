"""Takes Polar's results over HTTP and puts them on the log. Only `service` needs the `server` extra."""
