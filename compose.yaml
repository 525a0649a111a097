# LocalStack for the integration tests:
#
#   docker compose up --wait
#   LOCALSTACK_ENDPOINT=http://127.0.0.1:4566 make test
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
