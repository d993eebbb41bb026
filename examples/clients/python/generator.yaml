# States and error codes are strings, not classes.
literal_enums: true
# Formatting code that nobody edits only takes time.
post_hooks: []
