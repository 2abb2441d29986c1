package_name_override: towline_client
# The progress of an image's pull, one JSON object on each line. The generator does not know this media type.
content_type_overrides:
  application/x-ndjson: text/plain
