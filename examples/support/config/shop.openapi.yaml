openapi: 3.1.0
info: {title: The shop, version: "1"}
paths:
  /account:
    get:
      operationId: get_account
      summary: The customer's name, mail address and orders.
      responses: {"200": {description: The account.}}
  /orders/{order_id}/refunds:
    post:
      operationId: refund
      summary: Pay money back, in whole or in part.
      parameters: [{name: order_id, in: path, required: true, schema: {type: string}}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [amount]
              properties: {amount: {type: number, exclusiveMinimum: 0}}
      responses: {"200": {description: The refund.}}
  /orders/{order_id}/cancellation:
    post:
      operationId: cancel_order
      summary: Cancel an order that has not left.
      parameters: [{name: order_id, in: path, required: true, schema: {type: string}}]
      responses: {"200": {description: The order.}}
