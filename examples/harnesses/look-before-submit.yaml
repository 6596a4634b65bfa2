# yaml-language-server: $schema=../../docs/harness.schema.json
name: look-before-submit
description: Refuses a submission until the agent has printed something from the workbook.
env: spreadsheetbench
layers:
  - contract:
      rules:
        - when:
            tool: submit
            unless_after:
              tool: python
              args: {code: '(?s)(load_workbook|read_excel).*print|print.*(load_workbook|read_excel)'}
          block: Not submitted. Look at the workbook with Python first; it may differ from the request.
