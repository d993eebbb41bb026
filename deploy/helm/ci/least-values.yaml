image: {repository: registry.example.com/fencepost}
database: {secretName: fencepost}
masterKey: {secretName: fencepost}
publicUrl: https://fencepost.example.com
