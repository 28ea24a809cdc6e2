name: app
sandbox:
  network:
    mode: allowlist
    use_defaults: true
    allow:
      - api.stripe.com
      - "*.internal.example.com"
      - search.example.com:9200
      - 10.20.0.15
