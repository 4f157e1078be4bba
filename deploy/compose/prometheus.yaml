global:
  scrape_interval: 10s

scrape_configs:
  - job_name: rollbook
    dns_sd_configs:  # a service's name gives the address of each of its containers
      - {names: [control, engine], type: A, port: 9464, refresh_interval: 10s}
