- id: ipucli-validate
  name: ipucli validate
  description: Check every entry of ipucli's config files.
  entry: ipucli validate
  language: python
  files: (^|/)configs\.ya?ml$
  require_serial: true
