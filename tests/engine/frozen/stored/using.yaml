frozen: agent.json
services: {eyes: {url: "http://127.0.0.1:8201"}}
