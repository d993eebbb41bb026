inputs:
  type: object
  required: [version]
  properties:
    version: {type: string, pattern: '^\d+\.\d+\.\d+$'}
entrypoints:
  dry-run:
    instruction: Change nothing. Reply with the notes that you would write.
    script: scripts/changes.sh
    mutates: false
