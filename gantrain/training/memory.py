from gantrain.runtime.memory import total_memory_bytes as total_memory_bytes
