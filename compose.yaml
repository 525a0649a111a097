# LocalStack for a system on which `make test-localstack` cannot start its own:
#
#   docker compose up --wait
#   LOCALSTACK_ENDPOINT=http://127.0.0.1:4566 make test-localstack
#
# UNTRIED: this file has never been run. The image's DynamoDB engine is not dynalite, as in CI,
# but Amazon's DynamoDB Local, whose licence is not open source.
services:
  localstack:
    # Later images need an account token.
    image: localstack/localstack:4.14.0
    ports:
      - "127.0.0.1:4566:4566"
    environment:
      SERVICES: kinesis,dynamodb
      EAGER_SERVICE_LOADING: "1"
      KINESIS_LATENCY: "50"
      KINESIS_SHARD_LIMIT: "1000"
