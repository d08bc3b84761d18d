"""The store of wheels and their manifests, in a directory or on S3."""
