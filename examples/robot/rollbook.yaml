# An agent that drives a robot. README.md says how to export and check it.
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct   # enough to try the wiring, and far too small for the task
sampling: {temperature: 0.2, max_tokens: 256}

agents:
  pilot:
    embodiment: twin_six
    services: [eyes]
    tool_format: tags
    max_turns: 4
    system_prompt: |
      You drive a robot with two arms, "left" and "right", by writing short programs. For example, to touch the red ball:
      <run_program>
      view = robot.observe("cam_head")
      ball = robot.call("eyes", "locate", view["color"], view["depth"], view["intrinsic_matrix"], view["extrinsics_matrix"])
      for action in robot.plan(ball, "left" if ball[1] > 0 else "right"):
          robot.tick(action)
      </run_program>
      When the task is done, say so.

services:
  eyes: {code: eyes:Eyes, role: perception}
