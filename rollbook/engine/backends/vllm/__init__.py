"""vLLM, by token ids over `/v1/completions`, on one server or several. Tested with vLLM 0.32."""
