BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE call_counts (
	hour BIGINT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	calls BIGINT NOT NULL, 
	duration_ms DOUBLE NOT NULL, 
	PRIMARY KEY (hour, profile, tool, outcome)
);
INSERT INTO "call_counts" VALUES(1770973200000000,'scribe','','denied',2,0.0);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','task_inbox','ok',4,7.97639999999999815827e+01);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','memory','ok',4,112.703);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','creator_inbox','ok',1,8.658);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','echo','rejected',1,0.0);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','','denied',1,0.329);
INSERT INTO "call_counts" VALUES(1798232400000000,'keeper','runtime_info','ok',1,58.183);
INSERT INTO "call_counts" VALUES(1798232400000000,'support','memory','ok',1,17.054);
INSERT INTO "call_counts" VALUES(1798232400000000,'support','task_inbox','ok',1,7.769);
INSERT INTO "call_counts" VALUES(1798232400000000,'support','creator_inbox','ok',1,3.644);
INSERT INTO "call_counts" VALUES(1798232400000000,'support','echo','failed',1,1.091);
CREATE TABLE call_files (
	call_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	media_type TEXT NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (call_id, position)
);
CREATE TABLE calls (
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	tool TEXT NOT NULL, 
	action TEXT NOT NULL, 
	state TEXT NOT NULL, 
	ok BOOLEAN, 
	denied BOOLEAN NOT NULL, 
	arguments TEXT, 
	result TEXT, 
	repairs TEXT, 
	burst_tick BIGINT, 
	started_at BIGINT NOT NULL, 
	duration_ms DOUBLE, 
	due_at BIGINT, 
	"key" TEXT, 
	key_index INTEGER, 
	key_count INTEGER, 
	fingerprint TEXT, 
	held_until BIGINT, 
	repeats TEXT, 
	decided_by TEXT, 
	decided_at BIGINT, 
	original TEXT, user_id TEXT, owner TEXT DEFAULT '' NOT NULL, conversation TEXT, key_id TEXT, claims TEXT, trace_id TEXT, span_id TEXT, files TEXT, structured TEXT, ruling TEXT, exposes BOOLEAN, approval TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "calls" VALUES('0064ab1a77e4100d0f59d2b9','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}',NULL,'',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('0064ab1a77e410006b3b15a5','scribe','web_search','','done',0,1,'{"action":"search","query":"post codes"}','{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}',NULL,NULL,1770976740000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"type":"boundary_request","profile":"scribe","tick_index":null,"requested_capability":"web_search","reason":"Not on the allowlist.","risk_level":"med","proposed_limits":{},"timestamp":"2026-02-13T09:59:00Z","tool_args":{"action":"search","query":"post codes"},"denial_payload":{"error":"TOOL_NOT_ALLOWED","tool":"web_search","how_to_enable":"profiles/scribe.yaml -> allowed_tools"}}',NULL,'',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc858028092a83b95','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Finished \u0000 \u6e29\u5ba4"}','{"status":"added","id":"c86a03e09af3898e0178"}',NULL,NULL,1798233492127784,58.309,NULL,NULL,NULL,NULL,'1f9c4d4c6dfe4485ffc14cee',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc869da7bb68d8c86','keeper','task_inbox','next','done',1,0,'{"action":"next"}','{"status":"found","task":{"id":"c86a03e09af3898e0178","task":"Finished \u0000 \u6e29\u5ba4","from":"keeper","created_at":"2026-12-25T21:18:12.185930+00:00","attempt":1,"lease_expires_at":"2026-12-25T21:28:12.212979+00:00"}}',NULL,NULL,1798233492200871,14.671,NULL,NULL,NULL,NULL,'08ae1d19f3a03de86dcce918',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc86f82d924c5f256','keeper','task_inbox','ack','done',1,0,'{"action":"ack","task_id":"c86a03e09af3898e0178","result":"Done."}','{"status":"acknowledged","id":"c86a03e09af3898e0178"}',NULL,NULL,1798233492224045,3.871,NULL,NULL,NULL,NULL,'0bf11e77afe33ca29fd2866d',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc874029c96188519','keeper','task_inbox','add','done',1,0,'{"action":"add","task":"Waiting"}','{"status":"added","id":"c873fa7c611a778ef69b"}',NULL,NULL,1798233492242473,2.913,1798319892245386,'a-key',0,1,'c1a1a0369354f01f5c444c7b',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc877e9cb58b29c9d','keeper','memory','add','done',1,0,'{"action":"add","text":"The gate is red.","tags":["gate"]}','{"status":"stored","id":"c87f31ee2b6a9b8d05e4","scope":"keeper","category":"other"}',NULL,NULL,1798233492258460,78.334,NULL,NULL,NULL,NULL,'a99b9a2c15b06f26bc7a497f',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc88c991f86fad3a0','keeper','memory','update','done',1,0,'{"action":"update","memory_id":"c87f31ee2b6a9b8d05e4","text":"The gate is green."}','{"status":"updated","id":"c87f31ee2b6a9b8d05e4","version":2}',NULL,NULL,1798233492343185,16.643,NULL,NULL,NULL,NULL,'30d5616f5e68d6ca17e036ca',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc892230230b1c05f','keeper','memory','add','done',1,0,'{"action":"add","text":"A mistake."}','{"status":"stored","id":"c89361d65971f5d2f9c6","scope":"keeper","category":"other"}',NULL,NULL,1798233492365872,10.139,NULL,NULL,NULL,NULL,'2a3ec51fae686cfc5211f12d',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc89617a560f1b760','keeper','memory','delete','done',1,0,'{"action":"delete","memory_id":"c89361d65971f5d2f9c6"}','{"status":"deleted","id":"c89361d65971f5d2f9c6"}',NULL,NULL,1798233492382074,7.587,NULL,NULL,NULL,NULL,'c476dd907e5dfe3d33d25c08',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc89975b027702740','keeper','creator_inbox','send','done',1,0,'{"action":"send","subject":"May I?","body":"Please."}','{"status":"sent","id":"c89130e5256dd384b1c2"}',NULL,NULL,1798233492395867,8.658,NULL,NULL,NULL,NULL,'ae246740e3b54c733af7e41b',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc8abbc2b0e39ce6d','keeper','echo','','rejected',0,0,'{"message":"no"}','{"error":"REJECTED","message":"The operator rejected this call.","reason":null}',NULL,NULL,1798233492470722,NULL,1798319892491202,NULL,NULL,NULL,'2002bf676342966f3d1b7e8b',1829769492475860,NULL,'operator',1798233492491164,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,'{"rule":"require_approval","when":null,"fault":null,"reason":null}',NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc8b2f4905cff73b4','keeper','no_such_tool','','done',0,1,'{}','{"error":"TOOL_NOT_ALLOWED","tool":"no_such_tool","how_to_enable":"profiles/keeper.yaml -> allowed_tools"}',NULL,NULL,1798233492500297,0.329,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdc8b419ca6de91e53','keeper','runtime_info','','done',1,0,'{}','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0,"approval_wait_seconds":0.0,"hold_stops_turn":false,"calls_at_once":null,"max_held_calls":null},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap","now":"2026-12-25T21:18:12.562879+00:00","local_time":"2026-12-25T21:18:12+00:00","timezone":"UTC","diff":[],"diff_count":0}',NULL,NULL,1798233492504988,58.183,NULL,NULL,NULL,NULL,'83fa55f72399307a27668142',NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,'operator',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "calls" VALUES('006637bdd102b53ec54e6584','support','memory','add','done',1,0,'{"action":"add","text":"Ann lives in York.","expires_at":"2999-01-01T00:00:00Z"}','{"status":"stored","id":"d102a33d96e8694d6339","scope":"support","category":"other"}',NULL,NULL,1798233501215571,17.054,NULL,NULL,NULL,NULL,'571615f855cb7780684f960f',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "calls" VALUES('006637bdd108f6405bf6122c','support','task_inbox','add','done',1,0,'{"action":"add","task":"Renew","at":"2999-01-01T00:00:00Z","repeat":"0 9 * * MON"}','{"status":"added","id":"d1046fe9e6a8a41d509b","due_at":"2999-01-01T00:00:00.000000+00:00"}',NULL,NULL,1798233501241188,7.769,NULL,NULL,NULL,NULL,'e6cf96376819064f01093bb9',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "calls" VALUES('006637bdd10cee4b9c3cbed9','support','creator_inbox','send','done',1,0,'{"action":"send","subject":"A refund?","body":"Please.","needs_approval":true}','{"status":"sent","id":"d1063a602be56cee016f"}',NULL,NULL,1798233501257444,3.644,NULL,NULL,NULL,NULL,'dd30795d6aae200df6fcd765',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "calls" VALUES('006637bdd10feb4f62e690bf','support','echo','','done',0,0,'{"message":"denied"}','{"error":"PERMISSION_DENIED","message":"Not after reading.","reason":"Not after reading."}',NULL,NULL,1798233501269684,1.091,NULL,NULL,NULL,NULL,'e9326ad236dedf202abacc6d',NULL,NULL,NULL,NULL,NULL,'ann','ann','chat','operator',NULL,NULL,NULL,NULL,NULL,'{"rule":"rules.0","when":"exposed","fault":null,"reason":"Not after reading."}',0,NULL);
CREATE TABLE clock (
	read_at BIGINT NOT NULL, 
	lag BIGINT NOT NULL, 
	jumped_at BIGINT NOT NULL, 
	PRIMARY KEY (read_at)
);
INSERT INTO "clock" VALUES(1798233497258132,0,0);
CREATE TABLE conversation_values (
	conversation BIGINT NOT NULL, 
	id BIGINT NOT NULL, 
	origin INTEGER NOT NULL, 
	place BIGINT NOT NULL, 
	PRIMARY KEY (conversation, id)
)
 WITHOUT ROWID

;
CREATE TABLE conversations (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	user_id TEXT, 
	exposed BOOLEAN NOT NULL, 
	used_at BIGINT, 
	PRIMARY KEY (seq)
);
INSERT INTO "conversations" VALUES(1,'8b91685c2b0709f323b7fa39','ann',1,1798233501224961);
CREATE TABLE erasures (
	digest TEXT NOT NULL, 
	started_at BIGINT NOT NULL, 
	ended_at BIGINT, 
	pending TEXT, 
	due_at BIGINT, 
	PRIMARY KEY (digest)
);
CREATE TABLE events (
	seq INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	user_id TEXT, 
	conversation TEXT, 
	details TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (seq)
);
INSERT INTO "events" VALUES(1798233492188028,'task_ready','c86a03e09af3898e0178','keeper',NULL,NULL,'{"receiver":"keeper"}',1798233492188028);
INSERT INTO "events" VALUES(1798233492230168,'task_ended','c86a03e09af3898e0178','keeper',NULL,NULL,'{"receiver":"keeper","status":"acknowledged"}',1798233492230168);
INSERT INTO "events" VALUES(1798233492245644,'task_ready','c873fa7c611a778ef69b','keeper',NULL,NULL,'{"receiver":"keeper"}',1798233492245644);
INSERT INTO "events" VALUES(1798233492404729,'inbox_message','c89130e5256dd384b1c2','keeper',NULL,NULL,'{"subject":"May I?","priority":"normal","needs_approval":false}',1798233492404729);
INSERT INTO "events" VALUES(1798233492465607,'inbox_reply','c89130e5256dd384b1c2','keeper',NULL,NULL,'{"approved":null}',1798233492465607);
INSERT INTO "events" VALUES(1798233492476430,'call_held','006637bdc8abbc2b0e39ce6d','keeper',NULL,NULL,'{"tool":"echo","expires_at":"2027-12-25T21:18:12.475860+00:00"}',1798233492476430);
INSERT INTO "events" VALUES(1798233492494038,'call_ended','006637bdc8abbc2b0e39ce6d','keeper',NULL,NULL,'{"state":"rejected","ok":false}',1798233492494038);
INSERT INTO "events" VALUES(1798233501261291,'inbox_message','d1063a602be56cee016f','support','ann','chat','{"subject":"A refund?","priority":"normal","needs_approval":true}',1798233501261291);
CREATE TABLE key_changes (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	digest TEXT NOT NULL, 
	at BIGINT NOT NULL
);
INSERT INTO "key_changes" VALUES(1,'876e9ede3955751ceb4a831f5faf0cf2602c8924eae469c9a0dd19654d8fe12b',1798233496860270);
INSERT INTO "key_changes" VALUES(2,'7585a68b99c0ee7d418fb7e8105c71205c71f42f1871e840a07a73c67b918b13',1798233500455901);
CREATE TABLE keys (
	id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	created_at BIGINT NOT NULL, user_id TEXT, profiles TEXT, label TEXT, expires_at BIGINT, last_used_at BIGINT, parent TEXT, grant_id TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "keys" VALUES('8ea80acb','profile','keeper','876e9ede3955751ceb4a831f5faf0cf2602c8924eae469c9a0dd19654d8fe12b',1798233496855125,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "keys" VALUES('41a6a151','approver','Desk','7585a68b99c0ee7d418fb7e8105c71205c71f42f1871e840a07a73c67b918b13',1798233500451976,NULL,NULL,'Front desk',NULL,NULL,NULL,NULL);
CREATE TABLE mcp_state (
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	expires_at BIGINT, 
	user_id TEXT, 
	PRIMARY KEY ("key")
);
CREATE TABLE memories (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	scope TEXT NOT NULL, 
	category TEXT NOT NULL, 
	tags TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	topic_id TEXT, 
	source TEXT, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	deleted_at BIGINT, 
	erased BOOLEAN NOT NULL, 
	digest TEXT NOT NULL, 
	text TEXT NOT NULL, 
	terms TEXT NOT NULL, scope_key TEXT DEFAULT '' NOT NULL, user_id TEXT, folder TEXT, thread TEXT, expires_at BIGINT, ends_at BIGINT, embedded_by TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "memories" VALUES(1,'2c3d4e5f6a01',2,1,'shared','project','["greenhouse"]','canon',NULL,'tool',1769958000000000,1770480000000000,NULL,0,'ae15a837c5b1581004a388b3','The greenhouse heater starts at 4 °C.','§76e21e51b88ebe142677f6e2 the greenhous heater start at 4 ° c ·the ·greenhous ·heat ·starts','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,NULL,'');
INSERT INTO "memories" VALUES(2,'2c3d4e5f6a02',1,2,'shared','preference','[]','canon',NULL,'tool',1770044400000000,NULL,NULL,0,'8c4fdd8dcaa171c5e1036a78','The operator prefers short weekly reports.','§76e21e51b88ebe142677f6e2 the oper prefer short week report','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,NULL,'');
INSERT INTO "memories" VALUES(3,'2c3d4e5f6a03',1,3,'scout','project','[]','register','open_orders','tool',1770130800000000,NULL,NULL,0,'f8ed62d04fe6f49631c0c671','Order POL-358 holds the tomato seeds.','§072be529cbd162fb683e3655 order pol 358 pol358 hold the tomato seed','072be529cbd162fb683e3655',NULL,NULL,NULL,NULL,NULL,'');
INSERT INTO "memories" VALUES(4,'2c3d4e5f6a04',2,4,'shared','project','[]','canon',NULL,'tool',1770217200000000,1770566400000000,1770566400000000,0,'','The old pump is in the north shed.','','76e21e51b88ebe142677f6e2',NULL,NULL,NULL,NULL,1770566400000000,NULL);
INSERT INTO "memories" VALUES(5,'2c3d4e5f6a05',1,5,'scribe','other','[]','canon',NULL,'tool',1770303600000000,NULL,NULL,0,'65a009e33407612675ca1a4e','温室の鍵は青い箱にある。','§a2dd651fcdb9655c6b8cf301 温室 室の の鍵 鍵は は青 青い い箱 箱に にあ ある 温 室 鍵 青 箱','a2dd651fcdb9655c6b8cf301',NULL,NULL,NULL,NULL,NULL,'');
INSERT INTO "memories" VALUES(6,'c87f31ee2b6a9b8d05e4',2,7,'keeper','other','["gate"]','canon',NULL,'tool',1798233492287383,1798233492355292,NULL,0,'c023fe3d3f452991f05b9de9','The gate is green.','§9525501a362005a15282a91b the gate is green','9525501a362005a15282a91b',NULL,NULL,NULL,NULL,NULL,'');
INSERT INTO "memories" VALUES(7,'c89361d65971f5d2f9c6',2,9,'keeper','other','[]','canon',NULL,'tool',1798233492366736,1798233492386046,1798233492385004,0,'','A mistake.','','9525501a362005a15282a91b',NULL,NULL,NULL,NULL,1798233492385004,NULL);
INSERT INTO "memories" VALUES(8,'d102a33d96e8694d6339',1,10,'support','other','[]','canon',NULL,'tool',1798233501226977,NULL,NULL,0,'d6c33b71c8bc2f17d274b5fa','Ann lives in York.','§4d9479cc1e1602be46845a33 ann live in york ·ann ·liv ·lives ·live ·york','4d9479cc1e1602be46845a33','ann',NULL,'8b91685c2b0709f323b7fa39',32472144000000000,32472144000000000,'');
CREATE TABLE memory_files (
	scope_key TEXT NOT NULL, 
	path TEXT NOT NULL, 
	stamp TEXT, 
	passages INTEGER NOT NULL, 
	error TEXT, 
	PRIMARY KEY (scope_key, path)
);
CREATE TABLE memory_scopes (
	scope_key TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	user_id TEXT, 
	folder TEXT, 
	epoch TEXT NOT NULL, 
	PRIMARY KEY (scope_key)
);
INSERT INTO "memory_scopes" VALUES('76e21e51b88ebe142677f6e2','shared',NULL,NULL,'c100f83ad9401e4b6428');
INSERT INTO "memory_scopes" VALUES('072be529cbd162fb683e3655','scout',NULL,NULL,'c10d323a662c26838f98');
INSERT INTO "memory_scopes" VALUES('a2dd651fcdb9655c6b8cf301','scribe',NULL,NULL,'c104ac9f4db6b6859f86');
INSERT INTO "memory_scopes" VALUES('9525501a362005a15282a91b','keeper',NULL,NULL,'c88b07d8c58a1c618a21');
INSERT INTO "memory_scopes" VALUES('4d9479cc1e1602be46845a33','support','ann',NULL,'d10863dffdb907a47197');
CREATE TABLE memory_versions (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	line TEXT NOT NULL, user_id TEXT, changed_by TEXT, call_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "memory_versions" VALUES(1,'2c3d4e5f6a01',1,'9c05cbd28fe4494fbd8961fa','{"id":"2c3d4e5f6a01","version":1,"created_at":"2026-02-01T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 6 \u00b0C."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(2,'2c3d4e5f6a02',1,'4be6cf9e1804c37c24e56577','{"id":"2c3d4e5f6a02","version":1,"created_at":"2026-02-02T09:00:00-06:00","updated_at":null,"source":"tool","scope":"shared","category":"preference","tags":[],"deleted_at":null,"text":"The operator prefers short weekly reports."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(3,'2c3d4e5f6a01',2,'14b2036448d70d32524a1ccc','{"id":"2c3d4e5f6a01","version":2,"created_at":"2026-02-01T09:00:00-06:00","updated_at":"2026-02-07T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":["greenhouse"],"deleted_at":null,"text":"The greenhouse heater starts at 4 \u00b0C."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(4,'2c3d4e5f6a03',1,'a681f5dc45c7a7387bddc20a','{"id":"2c3d4e5f6a03","version":1,"created_at":"2026-02-03T09:00:00-06:00","updated_at":null,"tier":"register","topic_id":"open_orders","source":"tool","scope":"scout","category":"project","tags":[],"deleted_at":null,"text":"Order POL-358 holds the tomato seeds."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(5,'2c3d4e5f6a04',1,'d8b6bbfc634bf1bb5e972a33','{"id":"2c3d4e5f6a04","version":1,"created_at":"2026-02-04T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":null,"text":"The old pump is in the north shed."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(6,'2c3d4e5f6a04',2,'710df825e2d472dfe67560ec','{"id":"2c3d4e5f6a04","version":2,"created_at":"2026-02-04T09:00:00-06:00","updated_at":"2026-02-08T10:00:00-06:00","tier":"canon","source":"tool","scope":"shared","category":"project","tags":[],"deleted_at":"2026-02-08T10:00:00-06:00","text":"The old pump is in the north shed."}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(7,'2c3d4e5f6a05',1,'2a92a0f14b08737575480215','{"id":"2c3d4e5f6a05","version":1,"created_at":"2026-02-05T09:00:00-06:00","updated_at":null,"tier":"canon","source":"tool","scope":"scribe","category":"other","tags":[],"deleted_at":null,"text":"\u6e29\u5ba4\u306e\u9375\u306f\u9752\u3044\u7bb1\u306b\u3042\u308b\u3002"}',NULL,NULL,NULL);
INSERT INTO "memory_versions" VALUES(8,'c87f31ee2b6a9b8d05e4',1,'2de431164b87a612c6db99d5','{"id":"c87f31ee2b6a9b8d05e4","version":1,"created_at":"2026-12-25T21:18:12.287383+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"scope":"keeper","text":"The gate is red."}',NULL,'keeper','006637bdc877e9cb58b29c9d');
INSERT INTO "memory_versions" VALUES(9,'c87f31ee2b6a9b8d05e4',2,'3bbe377604d0c6f9d8fedf23','{"id":"c87f31ee2b6a9b8d05e4","version":2,"created_at":"2026-12-25T21:18:12.287383+00:00","updated_at":"2026-12-25T21:18:12.355292+00:00","deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":["gate"],"scope":"keeper","text":"The gate is green."}',NULL,'keeper','006637bdc88c991f86fad3a0');
INSERT INTO "memory_versions" VALUES(10,'c89361d65971f5d2f9c6',1,'82cc836ee772e2a478f34de3','{"id":"c89361d65971f5d2f9c6","version":1,"created_at":"2026-12-25T21:18:12.366736+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":[],"scope":"keeper","text":"A mistake."}',NULL,'keeper','006637bdc892230230b1c05f');
INSERT INTO "memory_versions" VALUES(11,'c89361d65971f5d2f9c6',2,'4b25708c1cf7f8c1b008fd34','{"id":"c89361d65971f5d2f9c6","version":2,"created_at":"2026-12-25T21:18:12.366736+00:00","updated_at":"2026-12-25T21:18:12.386046+00:00","deleted_at":"2026-12-25T21:18:12.385004+00:00","tier":"canon","source":"tool","category":"other","tags":[],"scope":"keeper","text":"A mistake."}',NULL,'keeper','006637bdc89617a560f1b760');
INSERT INTO "memory_versions" VALUES(12,'d102a33d96e8694d6339',1,'148a43460329afb887c6a48c','{"id":"d102a33d96e8694d6339","version":1,"created_at":"2026-12-25T21:18:21.226977+00:00","updated_at":null,"deleted_at":null,"tier":"canon","source":"tool","category":"other","tags":[],"scope":"support","per_user":true,"user":"ann","text":"Ann lives in York.","expires_at":"2999-01-01T00:00:00.000000+00:00","thread":"8b91685c2b0709f323b7fa39"}','ann','support','006637bdd102b53ec54e6584');
CREATE TABLE messages (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	sender TEXT NOT NULL, 
	type TEXT NOT NULL, 
	priority TEXT NOT NULL, 
	subject TEXT NOT NULL, 
	body TEXT NOT NULL, 
	needs_approval BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	original TEXT, user_id TEXT, conversation TEXT, approved BOOLEAN, 
	PRIMARY KEY (seq)
);
INSERT INTO "messages" VALUES(1,'1b2c3d4e5f01','scout','warning','high','Frost expected','The forecast shows -2 °C on Thursday.',0,'unread',1770890400411104,'{"id":"1b2c3d4e5f01","from":"scout","type":"warning","priority":"high","subject":"Frost expected","body":"The forecast shows -2 \u00b0C on Thursday.","needs_approval":false,"status":"unread","created_at":"2026-02-12T10:00:00.411104+00:00"}',NULL,NULL,NULL);
INSERT INTO "messages" VALUES(2,'1b2c3d4e5f02','scribe','tool_request','normal','May I use web_search?','I need it to check <b>addresses</b>.',1,'unread',1770976800000000,'{"id":"1b2c3d4e5f02","from":"scribe","type":"tool_request","priority":"normal","subject":"May I use web_search?","body":"I need it to check <b>addresses</b>.","needs_approval":true,"status":"unread","created_at":"2026-02-13T10:00:00+00:00"}',NULL,NULL,NULL);
INSERT INTO "messages" VALUES(3,'c89130e5256dd384b1c2','keeper','message','normal','May I?','Please.',0,'replied',1798233492401892,NULL,NULL,NULL,NULL);
INSERT INTO "messages" VALUES(4,'d1063a602be56cee016f','support','message','normal','A refund?','Please.',1,'unread',1798233501260562,NULL,'ann','chat',NULL);
CREATE TABLE notices (
	seq INTEGER NOT NULL, 
	body TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	due_at BIGINT NOT NULL, user_id TEXT, 
	PRIMARY KEY (seq)
);
CREATE TABLE oauth_clients (
	id TEXT NOT NULL, 
	details TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE oauth_secrets (
	digest TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	grant_id TEXT NOT NULL, 
	user_id TEXT, 
	details TEXT NOT NULL, 
	used_at BIGINT, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE rate_hits (
	owner TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	PRIMARY KEY (owner, number)
);
CREATE TABLE replicas (
	name TEXT NOT NULL, 
	digests TEXT NOT NULL, 
	seen_at BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE replies (
	seq INTEGER NOT NULL, 
	profile TEXT NOT NULL, 
	message_id TEXT, 
	body TEXT, 
	approved BOOLEAN, 
	call_id TEXT, 
	at BIGINT NOT NULL, user_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "replies" VALUES(1,'keeper','c89130e5256dd384b1c2','Yes.',NULL,NULL,1798233492459711,NULL);
INSERT INTO "replies" VALUES(2,'keeper',NULL,NULL,NULL,'006637bdc8abbc2b0e39ce6d',1798233492493140,NULL);
CREATE TABLE sessions (
	digest TEXT NOT NULL, 
	key_digest TEXT NOT NULL, 
	expires_at BIGINT NOT NULL, 
	PRIMARY KEY (digest)
);
CREATE TABLE "snapshots" (
	user_id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	snapshot TEXT NOT NULL, 
	PRIMARY KEY (user_id, profile)
);
INSERT INTO "snapshots" VALUES('','keeper','{"agent":"keeper","provider":null,"model":null,"temperature":null,"window_size":null,"policy":{"stasis_mode":false,"calls_per_minute":null,"approval_ttl_seconds":31536000.0,"approval_wait_seconds":0.0,"hold_stops_turn":false,"calls_at_once":null,"max_held_calls":null},"allowed_tools":["*"],"require_approval":["echo"],"memory":{"enabled":true,"scopes":["shared","keeper"],"write":null,"folders":{},"max_items":20,"similarity_threshold":0.85},"directives":{"enabled":true,"scopes":["shared","keeper"],"max_sections":5},"base_url_host":null,"execution_mode":"interactive","sandbox":"bubblewrap"}');
CREATE TABLE tasks (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	sender TEXT, 
	task TEXT NOT NULL, 
	status TEXT NOT NULL, 
	result TEXT, 
	attempt INTEGER NOT NULL, 
	max_attempts INTEGER, 
	created_at BIGINT NOT NULL, 
	done_at BIGINT, 
	acked_at BIGINT, 
	lease_expires_at BIGINT, 
	original TEXT, user_id TEXT, conversation TEXT, due_at BIGINT, repeat TEXT, timezone TEXT, schedule_id TEXT, 
	PRIMARY KEY (seq)
);
INSERT INTO "tasks" VALUES(1,'0a1b2c3d4e01','scout',NULL,'Find frost dates for the valley','acknowledged',NULL,0,NULL,1770710400120000,1770710700000001,1770710940000000,NULL,'{"id":"0a1b2c3d4e01","profile":"scout","status":"acknowledged","created_at":"2026-02-10T08:00:00.120000+00:00","done_at":"2026-02-10T08:05:00.000001+00:00","task":"Find frost dates for the valley","acked_at":"2026-02-10T08:09:00+00:00"}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(2,'0a1b2c3d4e02','scout',NULL,'Compare seed suppliers','done',NULL,0,NULL,1770796800000000,1770796860000000,NULL,NULL,'{"id":"0a1b2c3d4e02","profile":"scout","status":"done","created_at":"2026-02-11T08:00:00+00:00","done_at":"2026-02-11T08:01:00+00:00","task":"Compare seed suppliers"}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(3,'0a1b2c3d4e03','scout',NULL,'Second: price a rain gauge','pending',NULL,0,NULL,1770894000000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e03","profile":"scout","status":"pending","created_at":"2026-02-12T05:00:00-06:00","done_at":null,"task":"Second: price a rain gauge"}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(4,'0a1b2c3d4e04','scout',NULL,'First: check the façade vents
and the roof','pending',NULL,0,NULL,1770886800000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e04","profile":"scout","status":"pending","created_at":"2026-02-12T09:00:00Z","done_at":null,"task":"First: check the fa\u00e7ade vents\nand the roof","origin":"cron"}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(5,'0a1b2c3d4e05','retired',NULL,'A task for a profile with no YAML file','pending',NULL,0,NULL,1770973200000000,NULL,NULL,NULL,'{"id":"0a1b2c3d4e05","profile":"retired","status":"pending","created_at":"2026-02-13T09:00:00+00:00","done_at":null,"task":"A task for a profile with no YAML file"}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(6,'c86a03e09af3898e0178','keeper','keeper','Finished ￿0000 温室','acknowledged','Done.',1,5,1798233492185930,1798233492212975,1798233492226713,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(7,'c873fa7c611a778ef69b','keeper','keeper','Waiting','pending',NULL,0,NULL,1798233492245265,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES(8,'d1046fe9e6a8a41d509b','support','support','Renew','scheduled',NULL,0,NULL,1798233501248430,NULL,NULL,NULL,NULL,'ann','chat',32472144000000000,'0 9 * * MON','UTC',NULL);
CREATE TABLE users (
	user_id TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	last_seen_at BIGINT NOT NULL, 
	PRIMARY KEY (user_id)
);
INSERT INTO "users" VALUES('ann',1798233501233956,1798233501233956);
CREATE TABLE vectors (
	stamp INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	seq BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	data BLOB NOT NULL
);
CREATE TABLE webhook_cursor (
	"after" BIGINT NOT NULL, 
	PRIMARY KEY ("after")
);
INSERT INTO "webhook_cursor" VALUES(1798233492494038);
CREATE INDEX calls_due ON calls (state, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_failed ON calls (id) WHERE NOT ok;
CREATE INDEX calls_tool ON calls (tool, id, profile, ok);
CREATE INDEX calls_profile ON calls (profile, id, tool, ok);
CREATE INDEX tasks_leases ON tasks (lease_expires_at) WHERE lease_expires_at IS NOT NULL;
CREATE INDEX tasks_sent ON tasks (sender, status, created_at, seq);
CREATE UNIQUE INDEX tasks_id ON tasks (id);
CREATE INDEX tasks_queue ON tasks (profile, status, created_at, seq);
CREATE INDEX messages_newest ON messages (created_at, seq);
CREATE INDEX messages_status ON messages (status, created_at, seq);
CREATE UNIQUE INDEX messages_id ON messages (id);
CREATE INDEX replies_profile ON replies (profile, seq);
CREATE INDEX replies_message ON replies (message_id);
CREATE UNIQUE INDEX memory_versions_id ON memory_versions (id, version, digest);
CREATE UNIQUE INDEX memories_revision ON memories (revision);
CREATE UNIQUE INDEX memories_id ON memories (id);
CREATE INDEX memories_newest ON memories (scope, created_at, seq);
CREATE UNIQUE INDEX vectors_seq ON vectors (seq);
CREATE UNIQUE INDEX keys_digest ON keys (digest);
CREATE INDEX keys_newest ON keys (created_at, id);
CREATE INDEX keys_user ON keys (user_id);
CREATE INDEX keys_expiry ON keys (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX keys_grant ON keys (grant_id) WHERE grant_id IS NOT NULL;
CREATE INDEX erasures_due ON erasures (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX oauth_clients_expiry ON oauth_clients (expires_at);
CREATE INDEX oauth_secrets_user ON oauth_secrets (user_id);
CREATE INDEX oauth_secrets_grant ON oauth_secrets (grant_id);
CREATE INDEX oauth_secrets_expiry ON oauth_secrets (expires_at);
CREATE UNIQUE INDEX calls_key ON calls (profile, owner, "key", key_index) WHERE key IS NOT NULL;
CREATE INDEX calls_user ON calls (user_id, id) WHERE user_id IS NOT NULL;
CREATE INDEX calls_conversation ON calls (conversation, id) WHERE conversation IS NOT NULL;
CREATE INDEX calls_held ON calls (profile, user_id, state, fingerprint, due_at) WHERE held_until IS NOT NULL AND due_at IS NOT NULL;
CREATE UNIQUE INDEX conversations_id ON conversations (id);
CREATE INDEX conversations_user ON conversations (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX conversations_used ON conversations (used_at) WHERE used_at IS NOT NULL;
CREATE INDEX conversation_values_oldest ON conversation_values (conversation, origin, place);
CREATE INDEX tasks_user ON tasks (user_id, profile, status, created_at, seq);
CREATE INDEX tasks_user_sent ON tasks (user_id, sender, status, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX tasks_due ON tasks (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_firings ON tasks (schedule_id, status) WHERE schedule_id IS NOT NULL;
CREATE INDEX replies_user ON replies (user_id, profile, seq) WHERE user_id IS NOT NULL;
CREATE INDEX messages_user ON messages (user_id, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX messages_waiting ON messages (created_at, seq) WHERE status = 'unread' OR (needs_approval AND approved IS NULL AND status IN ('read', 'replied'));
CREATE INDEX events_profile ON events (profile, seq);
CREATE INDEX events_user ON events (user_id, profile, seq) WHERE user_id IS NOT NULL;
CREATE INDEX memory_scopes_name ON memory_scopes (scope);
CREATE INDEX memory_scopes_user ON memory_scopes (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX memory_versions_user ON memory_versions (user_id) WHERE user_id IS NOT NULL;
CREATE INDEX memories_changes ON memories (scope_key, revision);
CREATE INDEX memories_in_scope ON memories (scope_key, created_at, seq);
CREATE INDEX memories_written ON memories (created_at, seq) WHERE folder IS NULL;
CREATE INDEX memories_user ON memories (user_id, created_at, seq) WHERE user_id IS NOT NULL;
CREATE INDEX memories_ended ON memories (ends_at, seq) WHERE ends_at IS NOT NULL;
CREATE INDEX memories_embedded ON memories (embedded_by, revision);
CREATE INDEX memories_digest ON memories (digest, scope_key);
CREATE INDEX memories_topic ON memories (topic_id, scope_key) WHERE topic_id IS NOT NULL;
CREATE INDEX mcp_state_expiry ON mcp_state (expires_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('key_changes',2);
COMMIT;
CREATE VIRTUAL TABLE memory_words USING fts5(terms, content=memories, content_rowid=seq, tokenize=ascii);
INSERT INTO memory_words(memory_words) VALUES ('rebuild');
