# States and error codes are strings, not classes.
literal_enums: true
# Quiets a warning about the routes that receive webhooks, which are for senders and not for this client.
content_type_overrides:
  text/plain: application/octet-stream
# Formatting code that nobody edits only takes time.
post_hooks: []
